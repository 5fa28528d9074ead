from zpdrl.cli.main import main

main()
