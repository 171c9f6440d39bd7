"""One folder for each benchmark. `benchmark` says what each must offer, and `registry` lists them."""
