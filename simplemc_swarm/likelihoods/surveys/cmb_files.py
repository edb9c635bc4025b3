"""The release files of the CMB likelihoods, pinned by commit and by git blob hash."""

from ..files.releases import ReleaseFile

#: The files of one release, by name.
ReleaseFiles = dict[str, ReleaseFile]
#: The file name of the joint lensing covariance of ACT, Planck and SPT-3G.
SPT_COVARIANCE = "covmat_actplanckspt3g_analytic_offdiagonal.txt"


def _define_release(
    local_directory: str,
    repository: str,
    commit: str,
    remote_directory: str,
    digests: dict[str, str],
    prefix: str = "",
) -> ReleaseFiles:
    """Return the files of a release that is hosted on GitHub.

    Args:
        local_directory: The subdirectory of cmb/ in the data directory and in the cache.
        repository: The repository, as owner/name.
        commit: The commit hash.
        remote_directory: The directory of the files in the repository.
        digests: The git blob hash of each file, by its name without `prefix`.
        prefix: The common prefix of the file names, which the keys of the result omit.
    """
    url = f"https://raw.githubusercontent.com/{repository}/{commit}/{remote_directory}"
    return {
        name: ReleaseFile(f"cmb/{local_directory}/{prefix}{name}", f"{url}/{prefix}{name}", digest)
        for name, digest in digests.items()
    }


PLIK_LITE = _define_release(
    "plik_lite",
    "heatherprince/planck-lite-py",
    "2c0d0f67e59ce781654cf62dd7fb10757b0e60be",
    "data/planck2018_plik_lite",
    {
        "cl_cmb_plik_v22.dat": "506e15ba4fe39c851a87849e0f39d0d48b735daa",
        "c_matrix_plik_v22.dat": "d71b2b4cd1db56dd69ac802963e0973f8c8b56ae",
        "blmin.dat": "202b92d900cc2ec9ef7dbf677c3ddffe2040b9c4",
        "blmax.dat": "d3880d68563da74d6839a1035bbd35522df84974",
        "bweight.dat": "0262c5b2d660dd21b44e2271c8ff096b30a8103a",
    },
)
LOW_TT = _define_release(
    "low_ell",
    "heatherprince/planck-low-py",
    "e5982cf27061ba4762a0f9bd6545d739b5699e1d",
    "data",
    {
        "lognormal_fit_2bins_TT.txt": "a5ea7ee9c5b7e527e3d48a2fbac33aabb91a16cb",
    },
)
LOW_EE = _define_release(
    "low_ell",
    "renierht/Kosmulator",
    "31692d53d0f835e24be46936d32775e57be27fda",
    "Observations/simall_100x143_offlike5_EE_Aplanck_B.clik/clik/lkl_0",
    {
        "probEE": "f89b28049c369aaab1649eec9a8f1a92c3e5b459",
    },
)
LENSING_PR3 = _define_release(
    "lensing_PR3",
    "CobayaSampler/planck_supp_data_and_covmats",
    "621f4c5db33b08f4d28527e3459a922476f49618",
    "lensing/2018",
    {
        "bandpowers.dat": "dfebcb1e624022372a20c942d19c34d86187a00e",
        "cov.dat": "a631344b836cebbeb728b783a431fa1debf0c2c6",
        "lensing_fiducial_correction.dat": "9bf07eec68b11a1868cfbe9194c24053db40a405",
        "window/window1.dat": "d7346929599528f562668f924c200c83cb73cd67",
        "window/window2.dat": "fef58b7b30f02de056f60b1e608f97890722be76",
        "window/window3.dat": "c8208bd98e8b1118980fff6bef727b5990faec53",
        "window/window4.dat": "6e3a3a14bc79d14aaf60e82de12457526e0b4d2d",
        "window/window5.dat": "dda0ce37d56a55ebd21a70294d90ae5e3e4abbac",
        "window/window6.dat": "7c824b20c7a9bf4c4c01a168b60699a4195abff8",
        "window/window7.dat": "be63ce99ad64228a539f006e67d73c8ea6a6bef5",
        "window/window8.dat": "f08b31f9bec69684edf4925812c7e471cd3f5da9",
        "window/window9.dat": "9910e1e05121903f034f4e17a037eb9eca6ff2d2",
        "lens_delta_window/window1.dat": "74dd31b5edc6859d2376efd6808687912e9c4869",
        "lens_delta_window/window2.dat": "d776e3e6c647c7d004f346ea484f8499e20bab9b",
        "lens_delta_window/window3.dat": "4f3f3428c1b5e62f133165b529de517a007b85af",
        "lens_delta_window/window4.dat": "be01787685c8f6058d572b66bc4edb3e63936c77",
        "lens_delta_window/window5.dat": "482e313ddfce7c45a78a36d1afbc8d9f1b815d84",
        "lens_delta_window/window6.dat": "e606982de377f88e9b6833b3afdeaec853fa19ec",
        "lens_delta_window/window7.dat": "ec449041db23ba0563f13a551b5774f93c37d217",
        "lens_delta_window/window8.dat": "11c3e7dcb00cb67a1e8aa48cf164e403b1ec9c8c",
        "lens_delta_window/window9.dat": "46bedf21c7c5c5bcc2b49539bf856f9fac496040",
    },
    "smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8_",
)
LENSING_PR4 = _define_release(
    "lensing_PR4",
    "carronj/planck_PR4_lensing",
    "d0e89baf8f32bec9aab25a4486d31b20ff59f51f",
    "planckpr4lensing/data_pr4",
    {
        "bandpowers.dat": "5adaeb776a60ccee32cfc7adae1a53407c2f3ded",
        "cov.dat": "9a415933889fa4ebc60a48814f5694ce415fecd0",
        "lensing_fiducial_correction.dat": "bdbd192cb650f94b1ef52bae418c9cd401876e00",
        "window/window1.dat": "2153719947cc67d6a6f82c0085eb1f5ab572046b",
        "window/window2.dat": "08d58cf0fa89ddf08b2462949217ec594525580a",
        "window/window3.dat": "d4d489b8634643ac18b362e4e1c27ad711c1918a",
        "window/window4.dat": "5eb7a5b956817e33e1709439ad6ae4c842aac8be",
        "window/window5.dat": "17a8cf80c1a6070307f7e0a75aa690733362cece",
        "window/window6.dat": "b47bfc64702c25e6a1100fbd6360b5d9f898cfe9",
        "window/window7.dat": "248976ba1d53f36e194645d27965a47e4e6c028a",
        "window/window8.dat": "bd8a9311f4631a0799a5393be08f9d2bec7cbc7c",
        "window/window9.dat": "d404958d1ae3170867d37f7c4ceadd8da66d02f1",
        "lens_delta_window/window1.dat": "24c5c652af533337f6dfdc3940852805d8a3dbec",
        "lens_delta_window/window2.dat": "ba21ace7ef8550241f484c551090ee19cabaddff",
        "lens_delta_window/window3.dat": "28fafbcc53936b127e5e4d2e2a3c042894b6622d",
        "lens_delta_window/window4.dat": "6351eba2597356f8d4e09c1f44a5ef1e4e9a6345",
        "lens_delta_window/window5.dat": "3b227374b4be159f5fec84f228b7317688e4ed70",
        "lens_delta_window/window6.dat": "f92db1e17c916e1ca5eefcf1fa0719255403178c",
        "lens_delta_window/window7.dat": "11149b5c20abf3ada367946a579f56f06cc79ad2",
        "lens_delta_window/window8.dat": "8374f74ec4e8fd75f4479ef83b736053458c995a",
        "lens_delta_window/window9.dat": "050159e14c9b76596dadffc3f867ccdb2868c853",
    },
    "pp_consext8_npipe_smicaed_TiPi_jTP_pre30T_kfilt_rdn0cov_PS1_",
)
#: The local directory, repository, commit and remote directory of the ACT and SPT files.
_ACT_SOURCE = (
    "lensing_ACT_SPT",
    "qujia7/spt_act_likelihood",
    "8dae7419bef0012b3e1fc239d4d1069571e74825",
    "act_dr6_spt_lenslike/data/v1.2",
)
ACT = _define_release(
    *_ACT_SOURCE,
    {
        "clkk_bandpowers_act.txt": "7c58ddf521a063007276414f3e7f13dab2a3f147",
        "clkk_bandpowers_planck.txt": "73ed4d446cb700b3757722e4a76b8f1756d046d0",
        "binning_matrix_act.txt": "1bebf4c124f8aa1f4da1f36cfd269667a5b7a2b5",
        "binning_matrix_planck.txt": "7c62716e0397be85f965f6cc08f8bed0f87aac24",
        "covmat_actplanck_cmbmarg.txt": "dd90a921130261b64ad71f939290b745c53db946",
    },
)
SPT = _define_release(
    *_ACT_SOURCE,
    {
        "muse_likelihood.npz": "c44e4ca1e1ae7b9c8c6296a9deede5c629af188c",
        SPT_COVARIANCE: "2c4c972a191c4964953e6b84c390cc9b4d4c7103",
    },
)
#: The covariances that ACT prescribes beside primary spectra, without SPT and with it.
#: Only tools/act_lensing_deviation.py reads them.
ACT_UNMARGINALIZED_COVARIANCES = _define_release(
    *_ACT_SOURCE,
    {
        ".txt": "770a376402bbb7ae4633c814b8e035fe81a97526",
        "spt3g_analytic_offdiagonal_no_cmbmarg.txt": "fe55ec9d7846ebe661bd3f09a8ae9e60033aa213",
    },
    "covmat_actplanck",
)
