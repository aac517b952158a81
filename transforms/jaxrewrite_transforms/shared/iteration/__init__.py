"""What a loop walks, and the steps that bring it to a plain form."""
