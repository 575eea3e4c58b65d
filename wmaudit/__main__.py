from wmaudit.cli.main import main

main()
