"""The file names of a data set directory."""

LABELS_FILE = "labels.csv"
LABELS_WORKBOOK = "labels.xlsx"
IMAGES_DIRECTORY = "images"
MASKS_DIRECTORY = "masks"
