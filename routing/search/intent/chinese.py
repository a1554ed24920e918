"""Reads a Chinese clause by its first verb and the particles around it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from routing.search.intent import verbs
from routing.search.intent.english import ALSO_NOUNS
from routing.search.intent.verbs import CHANGE_VERBS, Act, Clause, kinds_of, undone, words

HAN = re.compile(r"[\u3400-\u9fff]")
# Words that hold a verb's character and are not that verb.
_NOT_VERBS = words(
    """订单 发票 发现 发生 发展 开发 研发 出发 批发 沙发 头发 发动 发烧 发电 发音 发言 改善 改进 改革 建筑 建设
    构建 福建 退休 退出 衰退 买家 买方 支付宝 应付 问题 访问 顾问 调查 预算 打算 算法 算了 好看 看法 看起来 联系人
    联系方式 联系电话 制订 坐标 发酵 发布会 旋转 运转 周转 转速 转型 转化 转变 中转"""
)
_HAN_VERBS = frozenset(filter(HAN.match, CHANGE_VERBS | verbs.LOOKUP_VERBS | verbs.NEUTRAL_VERBS))
# People mix in English verbs: 不要refund.
_VERBS = _HAN_VERBS | (CHANGE_VERBS - ALSO_NOUNS) | {"refund"}
_WORD = re.compile("|".join([*sorted(_HAN_VERBS | _NOT_VERBS, key=lambda word: (-len(word), word)), "[a-z]+"]))
_INFORMATION = "|".join(sorted(filter(HAN.match, verbs.INFORMATION)))
# What follows a verb that only describes a noun: 退款进度, 取消的订单.
_DESCRIBES = re.compile(rf"[到过好了]?的|(?:{_INFORMATION}|金额|价格|数|单号|地址|日期|人)(?![为成到])")
_TAKES_INFORMATION = kinds_of(["修改", "删除", "添加"])
_FOR_ME = re.compile(
    rf"(?:{_INFORMATION}).{{0,6}}发送?(?:给我|我|过来)|(?:给我发|发送?给?我).{{0,24}}(?:{_INFORMATION})"
)

_REMINDER = re.compile(r"(?:不要|别|不能)忘[了记]+|记得|不得不")
_POLITE = re.compile(r"帮|麻烦|替我|给我|为我|劳驾|请(?!问)|把|将|一下|务必")
_TAG = re.compile(r"(?:好吗|行吗|可以吗|好不好|行不行|好么)$")
_CAN_YOU = re.compile(r"能不能|可不可以|能否|可否|是否(?:可以|能够?)")
_WISH = re.compile(r"想|要|希望|打算")
_COMMAND = re.compile(r"立即|立刻|马上|直接|赶紧|尽快|^[给向从对在]|[就先再]$|^是$|[a-z0-9]\s*$")
_QUESTION = re.compile(
    r"是否|有没有|有无|是不是|(\w)[不没]\1|能否|可否|为什么|为何|为啥|怎么|怎样|如何|什么|多少|多久|哪|谁|啥|咋"
    r"|几[天个号点次时笔]|何时|请问|(?:吗|么|呢|没有?|与否)$"
)
_ASKS_OF_THE_PAST = re.compile(r"[了过](?:吗|么|没有?)$|是否已|有没有|是不是|为什么|为啥")
_NEGATION = re.compile(
    r"不要(?!了)|不用|不必|不需|无需|无须|勿|禁止|严禁|不得|不准|不许|不能|不可|不应|不该|不想|不希望|不打算|没必要|[先暂]不|暂时不|暂缓"
    r"|不是|不予|(?<![特分识级类性区个告差辨鉴派])别(?![的人名墅])|不再?$"
)
_RETRACTION = re.compile(r"(?:还是|那|先)?(?:算了|不用了|别了)吧?")
# Whatever the verb, these forms say that something becomes another thing or goes away.
_UNLISTED_CHANGE = re.compile(r"把.{1,30}[成为]|掉")
_DONE = re.compile(r"已|如果|假如|刚|没|未|曾|被|昨天")


def changes_in(text: str) -> frozenset[str]:
    return kinds_of(_VERBS.intersection(_WORD.findall(text)))


def verbs_in(text: str) -> Iterator[re.Match[str]]:
    """Leaves out a verb that describes a noun, as 退款 does in 退款进度."""
    for found in _WORD.finditer(text):
        described = _DESCRIBES.match(text, found.end())
        takes_it = found[0] not in CHANGE_VERBS or kinds_of([found[0]]) & _TAKES_INFORMATION
        if found[0] in _VERBS and (not described or (takes_it and not described[0].endswith("的"))):
            yield found


def without_prohibition(text: str) -> str:
    """Leaves the object: 不要取消订单A1001 becomes 订单A1001."""
    return _WORD.sub(lambda found: " " if found[0] in CHANGE_VERBS else found[0], _NEGATION.sub(" ", text))


def read_clause(text: str, *, has_question_mark: bool = False) -> Clause:
    text, tags = _TAG.subn("", _REMINDER.sub("请", text.strip()))
    named = changes_in(text)
    if _RETRACTION.fullmatch(text):
        return Clause(Act.RETRACTION)
    if (verb := next(verbs_in(text), None)) is None:
        if has_question_mark or _QUESTION.search(text):
            return Clause(Act.QUESTION if text else Act.OTHER, named)
        if _UNLISTED_CHANGE.search(text):
            return Clause(Act.PROHIBITION if _NEGATION.search(text) else Act.CHANGE)
        if re.search(rf"(?:{_INFORMATION})$", text):
            return Clause(Act.LOOKUP, named)
        return Clause(Act.UNCLEAR if named else Act.OTHER, named)
    before, after = text[: verb.start()], text[verb.end() :]
    is_polite = bool(tags or _POLITE.search(before) or after.startswith("一下"))
    # In a polite request, "can you" and the closing particle ask nothing.
    asking = _CAN_YOU.sub("", before).replace("请问", "") if is_polite else text
    if _QUESTION.search(asking) or _ASKS_OF_THE_PAST.search(text) or (has_question_mark and not is_polite):
        return Clause(Act.QUESTION, named)
    if _NEGATION.search(_CAN_YOU.sub("", before)) or re.search(r"(?:不用|不必|算)了$", after):
        return Clause(Act.PROHIBITION, named)
    refers_back = not re.search(r"[a-z0-9]|另|其他|别的", text)
    if verb[0] in verbs.LOOKUP_VERBS or _FOR_ME.search(text):
        return Clause(Act.LOOKUP, named, refers_back=refers_back)
    if verb[0] in ("发", "发送") and re.search(r"发送?给?我|给我发", text):
        return Clause(Act.SEND_ME, kinds_of(["发"]))
    if verb[0] in verbs.NEUTRAL_VERBS:
        return Clause(Act.OTHER, named)
    changes = kinds_of([verb[0]])
    if verb[0] in ("申请", "提交", "安排", "执行", "创建", "发", "标记", "设置", "设为"):
        changes = named
    change = Clause(Act.CHANGE, changes, undone(changes, named), refers_back=refers_back)
    if is_polite and not _DONE.search(before[-3:]):
        return change
    if _DONE.search(before) or after.startswith(("过", "失败", "成功")) or (before and re.match("了[^吧]", after)):
        return Clause(Act.REPORT, changes)
    if _WISH.search(before):
        return replace(change, act=Act.WISH)
    # Far inside a longer sentence, it is more likely part of a description.
    if not before or _COMMAND.search(before) or (len(before) <= 4 and len(after) <= 1):
        return change
    return Clause(Act.UNCLEAR, named)
