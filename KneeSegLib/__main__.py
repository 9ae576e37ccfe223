import sys

from KneeSegLib.cli.main import main

sys.exit(main())
