"""Reading the Delta log: its files, snapshots, history and deletion vectors."""
