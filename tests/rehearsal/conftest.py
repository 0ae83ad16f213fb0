from cli.conftest import project, scans, voxlint  # noqa: F401
