"""Reading rows and labels from the files that people have, and writing files safely."""
