"""What the steps do to the values of images and labels."""
