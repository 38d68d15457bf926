"""One declaration for each function, taper, aggregate and monoid. The rest of the code looks them up here."""
