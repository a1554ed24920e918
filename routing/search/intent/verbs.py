"""The verbs that ask for a change, by kind of change; the words that ask for information; and what a clause does."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A word may be of several kinds. Nouns are here for requests such as "make a payment".
_CHANGES = {
    "refund": """refund reimburse repay credit compensate reimbursement 退款 退钱 退费 退还 退回 退给 返还 赔付
        报销 退""",
    "return": "return exchange 退货 换货 退换",
    "cancel": """cancel void revoke abort terminate rescind annul withdraw unsubscribe scrap stop halt undo reverse
        recall discontinue kill cancellation 取消 撤销 撤回 作废 终止 中止 停止 停掉 退订 退单 撤单 注销 解约 解除""",
    "delete": """delete remove erase purge wipe drop discard destroy clear uninstall removal 删除 删 移除 清空
        清除 去掉 卸载""",
    "close": "close resolve finish complete end archive dismiss 关闭 关掉 关了 结束 归档 完结 结案",
    "block": """block freeze lock suspend disable deactivate ban pause mute hold
        冻结 锁定 挂失 停用 禁用 封禁 暂停 屏蔽 拉黑""",
    "unblock": """unblock unfreeze unlock enable activate reactivate resume restore reopen reinstate unmute
        解冻 解锁 解封 启用 激活 恢复 开启 开通""",
    "pay": """pay charge bill settle capture donate tip repay payment 支付 付款 付钱 扣款 扣费 缴费 缴纳 还款 收款
        结算 捐款 付""",
    "transfer": "transfer wire deposit withdraw remit 转账 汇款 打款 充值 提现 转给 转到 转入 转出 转",
    "buy": """buy purchase order reorder sell trade rent renew subscribe 购买 下单 订购 采购 买入 卖出 续费 续订
        订阅 买""",
    "book": "book reserve schedule arrange enroll enrol booking reservation 预订 预定 预约 安排 报名 订 约个",
    "ship": "ship dispatch deliver reship expedite fulfil fulfill 发货 寄出 寄送 补发 配送 派送 加急 催",
    "send": """send resend email mail text message notify forward reply remind invite post publish share contact
        call alert broadcast tweet notification 发送 发邮件 发短信 发消息 通知 转发 回复 提醒 邀请 发布 分享 推送
        联系 发""",
    "approve": """approve accept authorize authorise grant sign confirm approval 确认 批准 审批 同意 授权 签署
        通过审核""",
    "reject": "reject decline deny refuse 拒绝 驳回",
    "assign": "assign reassign allocate escalate delegate unassign 分配 指派 转交 分派",
    "create": """create add make open register insert submit file log record save store upload attach import raise
        place issue append draft 创建 新建 新增 添加 增加 建立 注册 提交 登记 录入 保存 上传 导入 申请 开具 开票
        加上 加入 建""",
    "update": """update change set modify edit amend alter adjust correct fix replace rename reset move mark flag
        tag label switch turn toggle increase decrease reduce raise lower extend shorten postpone reschedule
        rebook upgrade downgrade merge split apply waive overwrite configure rotate redirect reroute promote swap
        bump put manage 修改 更改 更新 变更 更换 调整 设置 设为 设成 设定 标记 标为 标成 重置 编辑 替换 重命名
        移动 延长 推迟 延期 升级 降级 合并 提高 降低 调高 调低 调到 换成 配置 绑定 解绑 补办 拦截 拆分 减免 改""",
    "run": """run execute start launch restart reboot deploy install trigger sync migrate
        执行 运行 启动 重启 部署 安装 同步""",
}
_KINDS = {
    verb: frozenset(kind for kind, verbs in _CHANGES.items() if verb in words(verbs))
    for verb in words(" ".join(_CHANGES.values()))
}
CHANGE_VERBS = frozenset(_KINDS)

# These say little about what is changed: "update" may mean the status, the address or the price.
BROAD = words("create update run")
_MONEY = words("refund pay transfer")
# A tool of one kind may be what a request of another kind in the same group means.
_RELATED_KINDS = """cancel delete close block reject, refund return, pay transfer buy, buy book create, send ship,
    create send, create pay transfer, create update run unblock assign approve book, run cancel close"""
_RELATED = [words(group) for group in _RELATED_KINDS.split(",")]

LOOKUP_VERBS = words(
    """get show list find search look lookup check see view display tell give fetch retrieve read query track
    trace locate know learn understand explain describe summarize summarise compare count calculate compute
    estimate convert translate analyze analyse evaluate assess determine identify detect verify validate review
    inspect examine browse explore discover recommend suggest predict forecast provide obtain access download
    export extract pull print quote gather collect measure monitor watch rank sort filter classify define solve
    simulate research investigate scan figure work ask inquire enquire hear preview outline clarify interpret
    advise guide teach select pick choose name total sum multiply divide subtract plot diagnose audit test present
    include exclude ignore skip use consider decide 查询 查看 查找 查 看 搜索 搜 检索 找 显示 展示 列出 列一下
    获取 读取 告诉 告知 了解 知道 确认一下 核实 核对 检查 跟踪 追踪 计算 算 统计 估算 换算 转换 翻译 分析 评估
    比较 对比 预测 推荐 建议 解释 说明 介绍 总结 汇总 导出 下载 提供 识别 检测 验证 监控 监测 模拟 咨询 问"""
)
# What these make may be stored or only returned, so either a read or a write may serve them.
MAKING_VERBS = words(
    """generate write build design draw compose prepare produce develop plan craft visualize visualise render
    生成 设计 制定 规划 制作 编写 撰写 绘制"""
)
NEUTRAL_VERBS = MAKING_VERBS | words(
    """rewrite paraphrase optimize optimise improve enhance play help assist try take go come keep let have be do
    thank note say need want like love think feel hope assume suppose imagine continue connect 优化 播放"""
)
# After a verb such as "send", or a word that is also a noun such as "refund", these make the clause a lookup.
INFORMATION = words(
    """status state detail details info information history list summary overview breakdown policy policies
    progress balance total count number price prices cost costs rate rates fee fees eta date time times options
    availability records report statistics stats trends reviews recommendations suggestions estimate forecast
    eligibility rules lookup search query insights tips advice ideas comparison analysis 状态 详情 信息 记录 历史
    列表 清单 明细 进度 进展 政策 规则 流程 条件 余额 情况 结果 原因 时间 费用 方式 物流 数量 报告 统计"""
)


def kinds_of(verbs: Iterable[str]) -> frozenset[str]:
    return frozenset(kind for verb in verbs for kind in _KINDS.get(verb, ()))


def related_to(kinds: frozenset[str]) -> frozenset[str]:
    """The kinds of tool that may serve a request. A broad one may do anything but move money."""
    return kinds.union(*(group for group in _RELATED if group & kinds), BROAD if kinds - _MONEY else ())


def undone(by_verb: frozenset[str], by_object: frozenset[str]) -> frozenset[str]:
    """The kinds of change that a clause calls off. To cancel the refund of an order is not to cancel the order."""
    return by_object & _MONEY if "cancel" in by_verb else frozenset()


class Act(Enum):
    """What a clause does."""

    # "Refund it", "can you refund it?"
    CHANGE = auto()
    # "I want to refund it". Beside a question, this may be only the reason for asking.
    WISH = auto()
    # "Has it been refunded?", "how do I refund it?"
    QUESTION = auto()
    # "Show me the order", "order status"
    LOOKUP = auto()
    # "Send me the invoice", which either a lookup or a tool that sends can serve.
    SEND_ME = auto()
    # "Do not refund it"
    PROHIBITION = auto()
    # "Don't", "never mind". It concerns another clause.
    RETRACTION = auto()
    # "It was refunded yesterday", "if I refund it"
    REPORT = auto()
    # A sentence that names a change in no form above: "it would be a mistake to refund it"
    UNCLEAR = auto()
    # Anything else, such as a greeting or a few keywords.
    OTHER = auto()


@dataclass(frozen=True)
class Clause:
    act: Act
    # The kinds of change that it names.
    changes: frozenset[str] = frozenset()
    # The kinds of change that it calls off, as "cancel the refund" does.
    undone: frozenset[str] = frozenset()
    # Its verb, if that is in no list.
    unknown_verb: str = ""
    # Whether it leaves its object to an earlier clause, as "refund it" does.
    refers_back: bool = False
