"""Problems to run experiments on."""
