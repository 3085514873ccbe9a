from pytest_procsafe._cli.main import main

raise SystemExit(main())
