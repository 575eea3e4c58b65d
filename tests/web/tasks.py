"""Tasks for the loopback sites, in the runtime's config format, and a script that plays each."""

TASKS = []
SCRIPTS = {}
TRAIN = ["reddit/2", "reddit/3", "shopping/3", "shopping/4"]
TEST = ["reddit/0", "reddit/1", "shopping/0", "shopping/1", "shopping/2"]
WINS = {"shopping/0", "shopping/1", "shopping/3", "shopping/4", "reddit/0", "reddit/2", "reddit/4", "classifieds/0"}
BAD_REPLY = "look around"


def add(task_id, template, intent, scoring, script, **fields):
    site, number = task_id.split("/")
    config = {
        "sites": [site],
        "task_id": int(number),
        "storage_state": f"./.auth/{site}_state.json",
        "start_url": f"__{site.upper()}__",
        "intent": intent,
        "intent_template_id": template,
        "require_reset": False,
        "overall_difficulty": "easy",
        "eval": scoring,
    }
    TASKS.append(config | fields)
    SCRIPTS[task_id] = script


def answer(text):
    return {"eval_types": ["string_match"], "reference_answers": {"must_include": [text]}}


def address(url):
    return {"eval_types": ["url_match"], "reference_url": url}


def content(url, selector, text):
    locator = f"func:get_query_text(__page__, '{selector}')"
    check = {"url": url, "locator": locator, "required_contents": {"must_include": [text]}}
    return {"eval_types": ["program_html"], "program_html": [check]}


# On every page, 1 is Home, 2 the account's page, 3 the search box and 4 its button. The page's own marks follow.
add(
    "shopping/0", 0, "Open the page of the green mug.", address("__SHOPPING__/item/2"),
    ["type [3] [mug]", "click [5]", "stop []"],
)  # fmt: skip
add(
    "shopping/1", 1, "What does the item in this picture cost?", answer("24"),
    ["hover [6]", "scroll [down]", "press [Home]", "stop [It costs 24 dollars.]"],
    image="__HOMEPAGE__/static/input_images/shopping/task_1/input_0.png",
)  # fmt: skip
add("shopping/2", 1, "What does the red lamp cost?", answer("31"), [BAD_REPLY, "click [99]", "stop [13]"])
add(
    "reddit/0", 0, "Open the post about bread.", address("__REDDIT__/f/all/2"),
    ["new_tab", "goto [http://reddit.com/f/all/2]", "tab_focus [0]", "close_tab", "stop"],
)  # fmt: skip
add(
    "reddit/1", 1, "Who wrote the post about owls?", answer("wren"),
    ["click [5]", "go_back", "go_forward", BAD_REPLY, BAD_REPLY, BAD_REPLY],
)  # fmt: skip
add(
    "shopping/3", 2, "Put the blue kettle on my wish list.", content("last", "main", "Blue kettle"),
    ["click [6]", "click [5]", "stop"],
)  # fmt: skip
add("shopping/4", 3, "How many items does the shop sell?", answer("4"), ["click [99]", "scroll [down]", "stop [4]"])
add("reddit/2", 2, "Go to the newest post.", address("__REDDIT__/f/all/3"), [BAD_REPLY, "click [7]", "stop"])
add("reddit/3", 3, "Who asked about tides?", answer("moss"), ["type [3] [tides]", "stop [nobody]"])
# These two are in neither list.
add(
    "reddit/4", 4, "Show me any post on owls.", content("func:reddit_get_post_url('__last_url__')", "h1", "owls"),
    ["click [5]", "stop"],
)  # fmt: skip
add("classifieds/0", 0, "How many listings are there?", answer("1"), ["stop [1]"], require_reset=True)


def scripted_action(text, step):
    """The action at a step, counted from 0, of the task whose goal is in the text."""
    (script,) = (SCRIPTS[f"{task['sites'][0]}/{task['task_id']}"] for task in TASKS if task["intent"] in text)
    return script[step]
