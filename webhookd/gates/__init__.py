"""Gates: match conditions with which the API server spares us the writes that no policy would act on."""
