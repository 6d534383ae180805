"""Parses HTML into a tree, and fails on a tag that is not closed in order."""

from html.parser import HTMLParser

_VOID = ("meta", "br", "hr")


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []
        self.classes = self.attributes.get("class", "").split()

    @property
    def text(self):
        return "".join(each if isinstance(each, str) else each.text for each in self.children) * (self.tag != "style")

    def all(self, selector=""):
        """The elements below it that match `tag`, `.class` or `tag.class`."""
        tag, *classes = selector.split(".")
        found = []
        for child in (child for child in self.children if isinstance(child, Element)):
            found += [child] * (tag in ("", child.tag) and set(classes) <= set(child.classes))
            found += child.all(selector)
        return found


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", ())]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(element := Element(tag, attributes))
        if tag not in _VOID:
            self.open.append(element)

    def handle_endtag(self, tag):
        assert tag in _VOID or self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parsed(text):
    parser = _Parser()
    parser.feed(text)
    parser.close()
    (root,) = parser.open
    return root


def table_of(element):
    return [[cell.text.strip() for cell in row.all() if cell.tag in ("td", "th")] for row in element.all("tr")]
