"""The token routes of vLLM and SGLang, through which trainers send ids and read ids."""
