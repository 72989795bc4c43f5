"""What keeps our own failures and locks from hurting the program."""
