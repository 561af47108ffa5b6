"""`report`: an environment's receipt and trace, for the reviewer of its branch. It needs no engine."""
