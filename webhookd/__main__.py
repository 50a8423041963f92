from webhookd.cli.main import main

main()
