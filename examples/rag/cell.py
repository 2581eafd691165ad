"""What a model might write for "Which topics do customers write in about most?"."""

import html
from pathlib import Path

import app

topics = Path("/var/tmp/sandbind/inputs/handbook/topics.txt").read_text().split()
counts = {topic: len(app.search(query=topic)) for topic in topics}

bars = ""
for row, (topic, count) in enumerate(sorted(counts.items(), key=lambda item: -item[1])):
    print(f"{topic:10} {'#' * count} {count}")
    bars += f'<text x="10" y="{28 + 30 * row}">{html.escape(topic)}: {count}</text>'
    bars += f'<rect x="110" y="{13 + 30 * row}" width="{50 * count}" height="20" fill="steelblue"/>'

size = f'width="{120 + 50 * max(counts.values())}" height="{16 + 30 * len(counts)}"'
with open("chart.svg", "w") as chart:
    chart.write(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">{bars}</svg>')
