from compete_env.cli import main

raise SystemExit(main())
