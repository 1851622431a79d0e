import compilegate

compilegate.register()
