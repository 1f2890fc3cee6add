from docgen.pages import FOLDER, write_pages

for name in write_pages(FOLDER):
    print(f"Updated docs/reference/{name}")
