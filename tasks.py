from poolbuild.tasks import (  # noqa: F401
    build_models,
    check_models,
    clean_models,
    diff_models,
    inspect_model,
    report_models,
    verify_models,
    watch_models,
)
