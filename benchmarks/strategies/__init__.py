"""Every strategy beside random search and beside its counterpart in another library."""

import os

# Set before any library reads them: one thread makes CPU times comparable.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", DO_NOT_TRACK="1")
