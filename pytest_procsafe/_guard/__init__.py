"""`pytest -p procsafe`: gives each test and fixture its processes, and judges what is left."""
