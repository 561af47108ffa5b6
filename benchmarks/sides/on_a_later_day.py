"""A script that is orch, but for the date in its cache keys. Its first argument is the number of days to add."""

import sys
from datetime import datetime, timedelta
from types import SimpleNamespace

from orchestrator.cli import main
from orchestrator.plan import keys

if __name__ == "__main__":
    later = timedelta(days=int(sys.argv.pop(1)))
    keys.datetime = SimpleNamespace(now=lambda zone: datetime.now(zone) + later)
    main()
