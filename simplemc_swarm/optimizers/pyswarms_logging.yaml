# Read by pyswarms in place of its own logging set-up, which replaces the root logger.
version: 1
incremental: true
