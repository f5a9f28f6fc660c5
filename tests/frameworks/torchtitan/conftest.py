import trainer_preload  # noqa: F401
