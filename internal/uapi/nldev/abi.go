package nldev

// The numbers are those of <rdma/rdma_netlink.h>.

// A message's type is its client, shifted, plus its command.
const (
	clientShift = 10
	clientNLDev = 5
)

type command uint16

const (
	cmdGet        command = 1
	cmdSet        command = 2
	cmdNewLink    command = 3
	cmdDelLink    command = 4
	cmdPortGet    command = 5
	cmdSysGet     command = 6
	cmdSysSet     command = 7
	cmdResGet     command = 9
	cmdResQPGet   command = 10
	cmdResCMIDGet command = 11
	cmdResCQGet   command = 12
	cmdResMRGet   command = 13
	cmdResPDGet   command = 14
	cmdGetChardev command = 15
	cmdStatSet    command = 16
	cmdStatGet    command = 17
	cmdStatDel    command = 18
	cmdResQPRaw   command = 19
	cmdResCQRaw   command = 20
	cmdResMRRaw   command = 21
	cmdResCtxGet  command = 22
	cmdResSRQGet  command = 23
	cmdStatStatus command = 24
	cmdResSRQRaw  command = 25
	cmdNewDev     command = 26
	cmdDelDev     command = 27
)

type attr uint16

const (
	attrDevIndex       attr = 1
	attrDevName        attr = 2
	attrPortIndex      attr = 3
	attrCapFlags       attr = 4
	attrFWVersion      attr = 5
	attrNodeGUID       attr = 6
	attrSysImageGUID   attr = 7
	attrSubnetPrefix   attr = 8
	attrLID            attr = 9
	attrSMLID          attr = 10
	attrLMC            attr = 11
	attrPortState      attr = 12
	attrPortPhysState  attr = 13
	attrNodeType       attr = 14
	attrSummary        attr = 15
	attrSummaryEntry   attr = 16
	attrSummaryName    attr = 17
	attrSummaryCount   attr = 18
	attrQP             attr = 19
	attrQPEntry        attr = 20
	attrLQPN           attr = 21
	attrRQPN           attr = 22
	attrRQPSN          attr = 23
	attrSQPSN          attr = 24
	attrPathMigState   attr = 25
	attrType           attr = 26
	attrState          attr = 27
	attrPID            attr = 28
	attrCMID           attr = 30
	attrCMIDEntry      attr = 31
	attrPortSpace      attr = 32
	attrSrcAddr        attr = 33
	attrDstAddr        attr = 34
	attrCQ             attr = 35
	attrCQEntry        attr = 36
	attrCQE            attr = 37
	attrUseCount       attr = 38
	attrMR             attr = 40
	attrMREntry        attr = 41
	attrRKey           attr = 42
	attrLKey           attr = 43
	attrMRLength       attr = 45
	attrPD             attr = 46
	attrPDEntry        attr = 47
	attrNetdevIndex    attr = 50
	attrNetdevName     attr = 51
	attrPDN            attr = 60
	attrCQN            attr = 61
	attrMRN            attr = 62
	attrCMIDN          attr = 63
	attrCtxN           attr = 64
	attrLinkType       attr = 65
	attrNetnsMode      attr = 66
	attrProtocol       attr = 67
	attrChardevType    attr = 69
	attrChardevName    attr = 70
	attrChardevABI     attr = 71
	attrChardev        attr = 72
	attrDriverID       attr = 73
	attrStatMode       attr = 74
	attrStatRes        attr = 75
	attrQPCounterID    attr = 79
	attrCounters       attr = 80
	attrCounterEntry   attr = 81
	attrCounterName    attr = 82
	attrCounterValue   attr = 83
	attrDIM            attr = 84
	attrCtx            attr = 86
	attrCtxEntry       attr = 87
	attrSRQ            attr = 88
	attrSRQEntry       attr = 89
	attrSRQN           attr = 90
	attrMinRange       attr = 91
	attrMaxRange       attr = 92
	attrCopyOnFork     attr = 93
	attrCounterIndex   attr = 94
	attrPrivilegedQKey attr = 96
)
