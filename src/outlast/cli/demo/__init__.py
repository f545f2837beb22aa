"""`outlast demo`: a run that outlasts its worker."""
