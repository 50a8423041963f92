"""The formats that the API server speaks: AdmissionReview, ConversionReview and JSON Patch. No I/O."""
