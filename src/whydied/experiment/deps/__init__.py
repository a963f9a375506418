"""Which release of which package brought the death?"""
