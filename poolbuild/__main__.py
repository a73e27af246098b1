"""`python -m poolbuild`."""

from poolbuild.cli import main

raise SystemExit(main())
