raise ModuleNotFoundError("a plain install has no scipy", name="scipy")
