import sys

from cudainfo.cli.shell import main

sys.exit(main())
