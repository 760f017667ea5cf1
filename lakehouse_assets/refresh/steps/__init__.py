"""What the steps of all kinds of table share: the target table, input cursors, and decisions."""
