from antiphon_cli.main import main

main()
