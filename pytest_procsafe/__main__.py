from pytest_procsafe.cli import main

raise SystemExit(main())
