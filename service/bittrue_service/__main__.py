from bittrue_service.cli import main

main()
