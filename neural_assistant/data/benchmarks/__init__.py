"""SMD, CamRest676 and single-domain MultiWOZ, with their published metrics."""
