"""`python -m grokstore`."""

from grokstore.cli import main

main()
