"""From a plain loop to slices, `vmap` or a scan."""
