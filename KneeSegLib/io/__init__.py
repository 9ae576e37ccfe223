"""Files: scans, label maps, DICOM, tables and models. Only this package knows formats, LPS and RAS."""
