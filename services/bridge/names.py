"""A node's readable name: three words that follow from its peer id.

A name is for people. Two nodes may have the same one, and anybody can make a key for a name that they want,
so only the peer id says who a node is. The lists are frozen: a change would rename every node.
"""

import hashlib

_MOODS = """
    able agile alert amiable ardent artful avid balmy blithe bold brave breezy bright brisk busy calm candid
    canny careful cheery civil clever cosy curious dainty dapper daring deft devout dreamy eager early earnest
    easy fair fearless festive fleet fond frank frugal gallant genial gentle glad grand handy happy hardy
    hearty honest hopeful humble jaunty jolly jovial keen kind lively loyal lucid lucky mellow merry mighty
    mild modest neat nifty nimble noble patient peppy placid plucky polite prompt proud prudent quick quiet
    ready robust serene shrewd sincere snug spry steady sturdy sunny swift tidy trusty witty zesty
"""
_PLANTS = """
    acacia alder alfalfa almond anise apple apricot aspen aster azalea balsam basil beech bergamot birch
    bluebell borage bramble broom buckwheat campion catmint cedar cherry chestnut chicory chive clover comfrey
    coriander cosmos cowslip crocus currant dahlia daisy dandelion dill elder fennel flax foxglove gentian
    gorse hawthorn hazel heather holly hyssop iris ivy jasmine juniper larch laurel lavender lemon lilac
    linden lotus lupin mallow manuka maple marigold marjoram mint mustard myrtle nettle olive orchid pansy
    peony phlox plum poppy primrose quince rosemary rowan saffron sage sorrel sumac tansy teasel thistle thyme
    tulip tupelo vetch violet willow yarrow zinnia
"""
_TRADES = """
    archer artist baker bard binder boatman brewer builder captain carrier carver chandler clerk climber coder
    cook cooper courier crafter dancer digger diver drifter drover drummer dyer envoy explorer farmer fiddler
    finder flier forager forester founder gardener gatherer glazier gleaner glider grower guard guide harper
    herald herder hiker hummer joiner juggler keeper knitter lookout maker mapper mariner mason mender
    messenger miller miner minstrel navigator nomad painter picker pilgrim pilot pioneer piper planter poet
    porter potter rambler ranger reader rider roamer rover runner sailor scholar scout scribe seeker sentry
    singer smith spinner steward tailor tinker warden weaver wright
"""
WORDS = tuple(tuple(words.split()) for words in (_MOODS, _PLANTS, _TRADES))


def name_of(peer_id: str) -> str:
    """Such as `brisk-clover-scout`."""
    number = int.from_bytes(hashlib.sha256(peer_id.encode(errors="replace")).digest(), "big")
    chosen = []
    for words in WORDS:
        number, index = divmod(number, len(words))
        chosen.append(words[index])
    return "-".join(chosen)
