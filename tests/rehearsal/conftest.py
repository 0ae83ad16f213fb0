from cli.conftest import project, scans, voxlint  # noqa: F401
from rehearsal.small_programs import rehearsed  # noqa: F401
