"""Reading features, labels and side columns, whatever holds them."""
