"""The DICOM storage service of `pdrscan receive`. Needs the `pacs` extra."""
