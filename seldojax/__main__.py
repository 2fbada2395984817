from seldojax.cli import main

main()
