"""File and directory names within a run directory."""

RUN_RECORD_FILE = "run.json"
RUN_DATABASE_FILE = "run.sqlite"

RESULTS_FILE = "results.csv"
PATIENTS_FILE = "patients.csv"
REFERRALS_FILE = "referrals.csv"
REPORT_FILE = "report.html"
SUMMARY_FILES = (REFERRALS_FILE, PATIENTS_FILE, RESULTS_FILE, REPORT_FILE)

REPORT_IMAGES_DIRECTORY = "report"
MASKS_DIRECTORY = "masks"
DICOM_DIRECTORY = "dicom"

# Graders' data, which a rerun never modifies.
REVIEW_DATABASE_FILE = "reviews.sqlite"
UPLOADS_DIRECTORY = "dropped"

# Images that arrived by DICOM, of which the run holds the only copy.
RECEIVED_DIRECTORY = "received"
