"""Draw pointing on duets against training time, for the paper's AVOL-Net and our two recipes.

    python benchmarks/curves.py DATA WORK [--minutes 0.3 1 3] [--out curves.svg]

Each point is a run of its own, with the schedule fitted to that time.
"""

import argparse
import math
from pathlib import Path

import soundsight
from quality import footage_of, model_name, queries_of

# The paper's batch of 2,048 would not finish one step in these times.
RECIPES = {"paper": {"network": "avol", "batch_size": 16}, "scratch": {}, "pretrained": {}}
COLOURS = {"paper": "#7a7f87", "scratch": "#1f77b4", "pretrained": "#d9480f"}
LEFT, RIGHT, TOP, BOTTOM = 56, 500, 36, 290


def draw(curves, centre):
    """An SVG of {recipe: [(seconds, pointing)]}, with time on a logarithmic axis."""
    times = [seconds for curve in curves.values() for seconds, _ in curve]
    low, high = math.log(min(times) * 0.8), math.log(max(times) * 1.2)

    def x(seconds):
        return round(LEFT + (RIGHT - LEFT) * (math.log(seconds) - low) / (high - low), 1)

    def y(share):
        return round(BOTTOM - (BOTTOM - TOP) * share, 1)

    def text(across, down, words, anchor="start", colour="#222"):
        return f'<text x="{across}" y="{down}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = ['<rect width="100%" height="100%" fill="white"/>', text(LEFT, 20, "Pointing on duets (composed data)")]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts += [f'<path d="M{LEFT} {y(share)}H{RIGHT}" stroke="#ddd"/>', text(LEFT - 8, y(share) + 4, share, "end")]
    ticks = [seconds for seconds in (5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600) if low < math.log(seconds) < high]
    parts += [text(x(seconds), BOTTOM + 18, seconds, "middle") for seconds in ticks]
    parts.append(text((LEFT + RIGHT) / 2, BOTTOM + 38, "seconds of training, feature extraction included", "middle"))
    parts.append(f'<path d="M{LEFT} {y(centre)}H{RIGHT}" stroke="#222" stroke-dasharray="4"/>')
    parts.append(text(LEFT + 4, y(centre) - 5, "image centre"))
    for recipe, curve in curves.items():
        colour, points = COLOURS[recipe], [(x(seconds), y(share)) for seconds, share in curve]
        line = " ".join(f"{across},{down}" for across, down in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{across}" cy="{down}" r="4" fill="{colour}"/>' for across, down in points]
        parts.append(text(RIGHT + 8, points[-1][1] + 4, recipe, colour=colour))
    style = 'width="600" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 340" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[0.3, 1, 3])
    parser.add_argument("--out", type=Path, default=Path("curves.svg"))
    options = parser.parse_args()
    footage, queries = (part("duets", options.data, options.work) for part in (footage_of, queries_of))
    curves = {}
    for recipe, settings in RECIPES.items():
        name = "paper-store" if recipe == "paper" else "store"
        store, curves[recipe] = soundsight.prepare(footage, options.work / "duets" / name, recipe=recipe), []
        for minutes in options.minutes:
            out = options.work / "curves" / model_name(recipe, minutes)
            model = soundsight.train(store, out, recipe=recipe, minutes=minutes, **settings)
            rows = soundsight.evaluate("localisation", queries, {recipe: model}).rows
            seconds, pointing, centre = (
                model.card.training.seconds,
                rows[recipe]["pointing"],
                rows["image centre"]["pointing"],
            )
            curves[recipe].append((seconds, pointing.value))
            print(f"{recipe:10} {seconds:5.0f} s  pointing {pointing} (centre {centre.value:.3f})", flush=True)
    options.out.write_text(draw(curves, centre.value))


if __name__ == "__main__":
    main()
