"""What must hold before code goes under `jit`."""
